# The labels of config keys and their values. A study adds more under `_study.words`.
case: Case
dataset: Data
dataset=grid: power grid
dataset=comms: communication network
dataset=coupled: both networks
dataset=records: real records
dataset.encoding: Input
dataset.encoding=image: grayscale images
dataset.encoding=physical: physical features
dataset.telemetry.sample_loss: Share of samples lost
learner: Learner
learner=maml: MAML
learner=cnn: fine-tuned CNN
learner=protonet: prototypes
learner=boosting: gradient boosting
learner=rule: classical rule
learner.lr: Learning rate
fusion: Fusion
fusion=none: no fusion
fusion=concat: side by side
fusion=linear: linear interpolation
fusion=cp: CP code alone
fusion=tensor: tensor fusion
fusion=paper: the paper's algorithm 2
protocol.shots: Examples
protocol.tasks_per_step: Tasks in a batch
trainer.max_epochs: Epochs
agent: Agent
agent=dqn: DQN
agent=maac: MAAC
agent=bayes: Bayes filter
agent.slots: Slots trained
dataset.agents: N
dataset.channels: K
dataset.accuracy: p
dataset.task: Task
dataset.task=report: report every channel
dataset.task=access: pick a healthy channel
