_target_: metabelief.planners.finite.value_network.ValueNetwork
_about_: fits a value over hyper-states once, then acts in one step
