"""One path for labels, ratings and scores: inputs, fit, evaluate, predict, report and publishing."""
