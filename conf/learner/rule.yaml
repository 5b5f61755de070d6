_target_: gridfd.diagnosis.learners.rule.RuleLearner
# Thresholds of the grid's phase selector. The alarm rule has no settings.
current_pickup: 0.2 # pickup step, as a fraction of the load current
voltage_pickup: 0.05 # likewise for voltage, in records without currents
earth_share: 0.06 # ground fault threshold: zero sequence over the positive-sequence step
balance_share: 0.25 # three-phase threshold: negative sequence over the positive-sequence step
