_target_: metabelief.planners.index.Index
_about_: bandits; the finite-horizon index, or Gittins's
