_target_: metabelief.planners.auto.Auto
_about_: the default; picks by the shape and horizon of the problem, and says what it chose
