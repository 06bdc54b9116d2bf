_target_: metabelief.model.amounts.AmountTransformer
_about_: for amount_bandit; the means of amounts in any unit
