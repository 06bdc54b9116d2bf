_target_: metabelief.model.latent.network.LatentNetwork
_about_: for simulators; a transformer proposes worlds, and a learned likelihood weights them
