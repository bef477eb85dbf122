"""The interface of a study, and one package for each study."""
