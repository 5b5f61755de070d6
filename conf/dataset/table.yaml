_target_: gridfd.diagnosis.datasets.table.TableDataset
seed: ${seed}
path: ??? # a CSV file or a workbook, with one labelled incident on each row
text_encoding: null # needed only if it is detected wrongly
label_column: label
group_column: null # then the column `group` if there is one, or else identical rows are one group
leave_out: [] # columns that are not features
group_by_pattern: false # also joins the rows whose features are above 0 in the same columns
held_out: 0.2 # fraction of groups for validation, and for test
fold: 0 # which of the 1 / held_out folds to test on, from 0
train_on_val: false # for a final fit; invalidates val_accuracy
