_target_: metabelief.planners.scores.value_of_information.ValueOfInformation
_about_: knowledge gradient for bandits, value of perfect information for MDPs
