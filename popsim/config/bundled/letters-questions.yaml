# A study: do one agent and two answer questions about pairs of letters that training never asked about?
base: sqoop-questions-alone
changes:
  placement.threads: 1
  rounds: 1500
  batch: 64
  agents.eye: {kind: conv, options: {filter_size: 8}}
  agents.learning_rate: {start: 0.003, end: 0.0003, rounds: 1500}
  survey: {every: 1500, agents: 0}
conditions:
  one agent, 2 letters, 1 rhs: {world.letters: 2, game.rhs_per_lhs: 1, rounds: 800}
  one agent, 2 letters, 4 rhs: {world.letters: 2, game.rhs_per_lhs: 4, rounds: 800}
  one agent, 2 letters, 18 rhs: {world.letters: 2, game.rhs_per_lhs: 18, rounds: 800}
  one agent, 3 letters, 1 rhs: {world.letters: 3, game.rhs_per_lhs: 1}
  one agent, 3 letters, 4 rhs: {world.letters: 3, game.rhs_per_lhs: 4}
  one agent, 3 letters, 18 rhs: {world.letters: 3, game.rhs_per_lhs: 18}
  one agent, 5 letters, 1 rhs: {world.letters: 5, game.rhs_per_lhs: 1}
  one agent, 5 letters, 4 rhs: {world.letters: 5, game.rhs_per_lhs: 4}
  one agent, 5 letters, 18 rhs: {world.letters: 5, game.rhs_per_lhs: 18}
  two agents, 2 letters, 1 rhs: &two
    world.letters: 2
    game.rhs_per_lhs: 1
    rounds: 800
    message: {vocabulary: 50, length: 15}
    channel: {kind: gumbel, temperature: 1.0, entropy_bonus: 0}
    agents: {sender: lstm-unsaturated, receiver: mlp}
    community.groups:
      # A sender that learns as fast as the receiver narrows its messages to what is understood first.
      speakers: {senders: 1, agents: {learning_rate: 0.0003}}
      listeners: {receivers: 1}
  two agents, 2 letters, 4 rhs: {<<: *two, world.letters: 2, game.rhs_per_lhs: 4}
  two agents, 2 letters, 18 rhs: {<<: *two, world.letters: 2, game.rhs_per_lhs: 18}
  two agents, 3 letters, 1 rhs: {<<: *two, world.letters: 3, game.rhs_per_lhs: 1, rounds: 1500}
  two agents, 3 letters, 4 rhs: {<<: *two, world.letters: 3, game.rhs_per_lhs: 4, rounds: 1500}
  two agents, 3 letters, 18 rhs: {<<: *two, world.letters: 3, game.rhs_per_lhs: 18, rounds: 1500}
  two agents, 5 letters, 1 rhs: {<<: *two, world.letters: 5, game.rhs_per_lhs: 1, rounds: 1500}
  two agents, 5 letters, 4 rhs: {<<: *two, world.letters: 5, game.rhs_per_lhs: 4, rounds: 1500}
  two agents, 5 letters, 18 rhs: {<<: *two, world.letters: 5, game.rhs_per_lhs: 18, rounds: 1500}
seeds: [0, 1, 2]
converged_at: 0.9
