"""Models as a study uses them: of separate arms, or of a surface over inputs."""
