include: _common_yaml
task: python_lines_score
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "{{start}}{{endings[right]}}"
metric_list: [{metric: bits_per_byte}]
