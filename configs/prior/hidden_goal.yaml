_target_: metabelief.priors.finite.tied.HiddenGoal
_about_: a gridworld with one unknown goal
