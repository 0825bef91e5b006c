# A study: do the messages of the part game name the letters?
base: sqoop-parts
changes: {placement.threads: 1, survey: {every: 2000, agents: 0}}
conditions:
  3 letters: {}
  3 letters, untrained: {rounds: 1}
  3 letters, LSTM: &lstm
    agents: {sender: lstm-unsaturated, learning_rate: {start: 0.002, end: 0.0002, rounds: 2000}}
    message: {length: 32}
  3 letters, LSTM, 15 symbols of 50: {<<: *lstm, message: {vocabulary: 50, length: 15}}
  3 letters, 2 × 2: {community: {senders: 2, receivers: 2}}
  2 letters: {world.letters: 2}
  4 letters: {world.letters: 4, views.receiver.crop: 14}
  5 letters: {world.letters: 5, views.receiver.crop: 12}
seeds: [0, 1, 2]
