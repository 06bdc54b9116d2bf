_target_: metabelief.model.recall.network.RecallNetwork
_about_: for logs whose actions recur across tasks; attends over the past tasks
