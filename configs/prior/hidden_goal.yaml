_target_: metabelief.priors.tied.HiddenGoal
_about_: a gridworld with one unknown goal
