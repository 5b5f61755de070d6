# @package _global_
# Figures 6 and 7 of the situation-awareness paper.
defaults:
  - override /agent: dqn

seeds: 3
# An epoch ends with a validation. Under report the agents learn within tens of slots, so it needs many.
_by_task:
  report: {slots: 4000, test_slots: 5000, val_slots: 200, epochs: 400}
  access: {slots: 120000, test_slots: 20000, val_slots: 1000, epochs: 120}
dataset:
  val_slots: ${_schedule.val_slots}
trainer:
  max_epochs: ${_schedule.epochs}

hydra:
  sweeper:
    params:
      dataset.task: report,access
      agent: maac,dqn

_study:
  title: Does multi-agent actor-critic (MAAC) learn better than deep Q-learning (DQN)?
  caption: >-
    N agents read K channels, each reading right with chance p, and either report on every channel or pick a healthy one that
    no other agent picks. They earn 10 if right, -5 if wrong and 5 for abstaining. The accumulated reward is the mean per agent over all
    slots so far, exploration included; the optimum is the Bayes filter's. N = 4 and K = 32 unless varied; p = 0.9 where K is, else 0.8.
  cases:
    channels: {dataset.channels: "24,32,48", dataset.accuracy: 0.9}
    agents: {dataset.agents: "2,4,6"}
    accuracy: {dataset.accuracy: "0.6,0.7,0.8,0.9"}
    # Control for the paper's initial epsilon of 0.9.
    control: {agent: dqn, agent.epsilon: "[0.1,0]", dataset.accuracy: "0.6,0.8"}
  words:
    agent.slots: slots
    agent.epsilon: Exploration
    agent.epsilon=null: ""
    agent.epsilon=[0.9,0]: 90% random at first
    agent.epsilon=[0.1,0]: 10% random at first
    dataset.task=report: reporting on channels
    dataset.task=access: picking a channel
  quantities:
    final: {label: Final reward, metric: reward/mean, digits: 3}
    optimum: {label: Optimum, metric: reward/optimum, digits: 3, summary: plain}
    spread: {label: Spread over seeds, metric: reward/mean, take: share_of_optimum, percent: true, digits: 2, summary: spread}
    accumulated: {label: Accumulated reward, metric: reward/train_mean, digits: 2}
    ceiling: {label: optimum, metric: reward/train_optimum}
    greedy: {label: Reward without exploration, metric: reward/val_mean}
    greedy_ceiling: {label: optimum, metric: reward/val_optimum}
    greedy_accumulated: {label: Accumulated without exploration, metric: reward/val_mean, take: average, digits: 2}
    nearly: {label: Slots to 95%, metric: reward/val_mean, take: time_to_95, digits: 0}
    fall: {label: Largest fall, metric: reward/val_mean, take: largest_fall, digits: 2}
    final_gap: {label: Final reward, metric: reward/mean, minus: {agent: maac}, digits: 3}
    gap: {label: Accumulated reward, metric: reward/train_mean, minus: {agent: maac}, digits: 2}
    greedy_gap: {label: Accumulated without exploration, metric: reward/val_mean, take: average, minus: {agent: maac}, digits: 2}
    nearly_gap: {label: Slots to 95%, metric: reward/val_mean, take: time_to_95, minus: {agent: maac}, digits: 0}
    fall_gap: {label: Largest fall, metric: reward/val_mean, take: largest_fall, minus: {agent: maac}, digits: 2}
    drawn_gap: {label: Accumulated reward minus MAAC's, metric: reward/train_mean, minus: {agent: maac}}
  tables:
    - title: Reward per agent and slot
      caption: >-
        The paper trains for 120,000 slots. Reporting is shorter here, since it is learnt far sooner; `agent.slots=120000` gives the
        full length, with validations 300 slots apart. The final reward is on fresh test slots, and its spread is the seeds' standard deviation in % of the optimum.
        After each of ${_by_task.report.epochs} (reporting) or ${_by_task.access.epochs} (picking) equal stretches of the training, the
        agents play the same validation slots without exploration. That curve gives the last three columns: its mean; when it first
        reaches 95% of its last value, on a straight line between two points; and its largest fall below its best after that.
      split: [dataset.task, agent.slots]
      rows: [dataset.agents, dataset.channels, dataset.accuracy, agent, agent.epsilon]
      columns: [final, optimum, spread, accumulated, greedy_accumulated, nearly, fall]
    - title: DQN minus MAAC
      where: {agent: dqn}
      split: dataset.task
      rows: [agent.epsilon, dataset.agents, dataset.channels, dataset.accuracy]
      columns: [final_gap, gap, greedy_gap, nearly_gap, fall_gap]
  panels_per_row: 2
  panels:
    - &accumulated
      {title: By channels, where: {case: channels}, split: dataset.task, y: accumulated, x: step, series: dataset.channels, dashes: agent, ceiling: ceiling}
    - {<<: *accumulated, title: By agents, where: {case: agents}, series: dataset.agents}
    - {<<: *accumulated, title: By chance of a right reading, where: {case: accuracy}, series: dataset.accuracy}
    - title: DQN's lag as p grows
      where: {case: [accuracy, control]}
      split: dataset.task
      y: drawn_gap
      x: dataset.accuracy
      series: [agent, agent.epsilon]
    - title: No exploration, p = 0.8
      where: {case: [accuracy, control], dataset.accuracy: 0.8}
      split: dataset.task
      y: greedy
      x: step
      series: [agent, agent.epsilon]
      ceiling: greedy_ceiling
      log_x: true
