_target_: metabelief.planners.value_network.ValueNetwork
_about_: fits a value over hyper-states once, then acts in one step
