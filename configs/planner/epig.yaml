_target_: metabelief.planners.scores.collection.Epig
_about_: label the input that says most about the other predictions
