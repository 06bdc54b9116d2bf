_target_: metabelief.planners.scores.collection.Bald
_about_: label the input that says most about the task
