"""Ways to run units: in this process, or on a pool of Ray actors."""
