_target_: metabelief.planners.scores.collection.Entropy
_about_: label the least predictable input
