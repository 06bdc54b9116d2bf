_target_: metabelief.planners.scores.exploration_bonus.ExplorationBonus
_about_: the posterior mean, with a bonus for what is still unknown
