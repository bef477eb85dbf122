# Write a name after `name:` for each cluster that you recognise, and run the job again.
# Named entries are kept, and label anomalies of the same shape in every later run.
# Unnamed entries are replaced by each run. Pass this file as `names` to use it in another run directory.
- name:
  seen_as: cluster 1, 2 bunches
  shapes:
  - 'cdddddddeeefgghhijjjjjkllmmmoopqrrsstuuvwwyyzCCDFFFFFIKKLMNRSTWW'
  - 'cccdddddddefggghhiiijjkllllmoppqrrrrstuvwwxyzBCCEEFFFIJJKLMRSTVV'
