include: _common_yaml
task: python_lines_write
output_type: generate_until
doc_to_text: start
doc_to_target: "{{endings[right]}}"
generation_kwargs: {until: ["\n"], max_gen_toks: 24, do_sample: false}
metric_list: [{metric: exact_match}]
