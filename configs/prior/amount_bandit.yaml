_target_: metabelief.priors.amounts.AmountBandit
_about_: arms with amounts of many shapes, such as revenue, counts or ratings
