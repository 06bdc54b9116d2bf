_target_: metabelief.planners.collection.Entropy
_about_: label the least predictable input
