_target_: metabelief.model.recall.RecallNetwork
_about_: for logs whose actions recur across tasks; attends over the past tasks
