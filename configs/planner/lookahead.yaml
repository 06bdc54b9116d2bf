_target_: metabelief.planners.lookahead.Lookahead
_about_: expectimax to a fixed depth, with real belief updates
