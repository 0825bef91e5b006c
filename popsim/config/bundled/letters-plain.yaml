# A study: the referential game of Keresztury and Bruni (2020) with a plain eye and LSTMs, for 2 to 5 letters.
base: sqoop-plain
changes: {placement.threads: 1, survey.every: 3000}
conditions:
  2 letters: {world.letters: 2}
  3 letters: {world.letters: 3}
  4 letters: {world.letters: 4}
  5 letters: {world.letters: 5}
seeds: [0, 1, 2]
converged_at: 0.9
topsim: pearson
