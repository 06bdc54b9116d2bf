_target_: metabelief.planners.collection.Bald
_about_: label the input that says most about the task
