_target_: metabelief.planners.scores.improvement.ExpectedImprovement
_about_: log expected improvement, for continuous inputs
