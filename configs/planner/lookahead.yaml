_target_: metabelief.planners.finite.lookahead.Lookahead
_about_: expectimax to a fixed depth, with real belief updates
