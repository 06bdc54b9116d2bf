_target_: metabelief.planners.scores.thompson.Thompson
_about_: draw a world, solve it, follow it for a stretch or until it is refuted
