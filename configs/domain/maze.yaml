_target_: metabelief.priors.domains.Maze
_about_: carry three flags through a maze of 264 states
