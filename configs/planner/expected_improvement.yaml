_target_: metabelief.planners.improvement.ExpectedImprovement
_about_: log expected improvement, for continuous inputs
