# @package _global_
# Figures 4 and 5 of the situation-awareness paper, and the reward lost by compression.
defaults:
  - override /agent: dqn

seeds: 3
dataset:
  test_slots: 5000

_study:
  title: What does Tucker decomposition keep of the agents' readings?
  caption: >-
    ${dataset.agents} agents read ${dataset.channels} channels, each reading right with chance ${dataset.accuracy}, and the latest
    ${dataset.window} slots are compressed by cutting some of the three ranks. The reward is that of DQN, reporting on every channel
    from the rebuilt window.
  # The ranks are those of the agents, the channels and the slots; null keeps a mode at full rank.
  cases:
    agents cut:
      fusion.ranks: "[null,null,null],[3,null,null],[2,null,null],[1,null,null]"
    channels and slots cut:
      fusion.ranks: "[null,8,6],[null,4,4],[null,2,2],[null,1,1]"
    all three cut:
      fusion.ranks: "[1,6,6],[1,4,4],[1,2,2],[1,1,1]"
  words:
    case: What is cut
    fusion.ranks: Ranks of agents, channels, slots
  quantities:
    ratio: {label: Compression (times fewer numbers), take: compression, metric: ratio, summary: plain}
    to_readings: {label: Error against the readings (%), take: compression, metric: error_to_readings, percent: true}
    to_states: {label: Error against the true states (%), take: compression, metric: error_to_states, percent: true}
    reward: {label: Reward (% of the optimum), take: share_of_optimum, metric: reward/mean, percent: true}
  tables:
    - title: Error and reward against compression
      caption: >-
        Compression counts the core and the factors of the ranks that are cut; a rank of `null` is kept whole. An error is the norm of the
        difference, relative to that of the readings or the states, over 250 windows of test slots. At an agents' rank of 1, gridfd
        passes on the mean of their slices. The optimum is the Bayes filter's, on all the readings.
      rows: [case, fusion.ranks]
      columns: [ratio, to_readings, to_states, reward]
  pictures: [tucker_parts, fused_tensor]
  panels_per_row: 3
  panels:
    - {title: "How far is it from the readings?", y: to_readings, x: fusion.ranks, x_as: ratio, series: case, log_x: true}
    - {title: "How far is it from the truth?", y: to_states, x: fusion.ranks, x_as: ratio, series: case, log_x: true}
    - {title: "How much reward is kept?", y: reward, x: fusion.ranks, x_as: ratio, series: case, log_x: true}
