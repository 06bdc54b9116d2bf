_target_: metabelief.planners.scores.information_directed.InformationDirected
_about_: bandits; trades squared regret against information about the best arm
