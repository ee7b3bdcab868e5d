"""Ray: the scheduler, its replica pools, and the cluster they run on."""
