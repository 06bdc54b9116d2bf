_target_: metabelief.planners.information_directed.InformationDirected
_about_: bandits; trades squared regret against information about the best arm
