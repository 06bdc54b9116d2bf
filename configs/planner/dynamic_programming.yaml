_target_: metabelief.planners.dynamic_programming.DynamicProgramming
_about_: the Bayes-optimal policy, where hyper-states can be listed
