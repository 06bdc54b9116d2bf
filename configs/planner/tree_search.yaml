_target_: metabelief.planners.tree.tree_search.TreeSearch
_about_: Monte Carlo search over hyper-states, with root sampling
