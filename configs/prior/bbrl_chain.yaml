_target_: metabelief.priors.rows.BbrlChain
_about_: the BBRL benchmark's generalised chain
