"""Getting a sweep onto a cluster: Ray Jobs, Slurm and KubeRay."""
