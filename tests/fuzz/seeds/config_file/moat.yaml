version: 1
model: ~/m  # a comment
tp: 2
pp-size: 2
max_model_len: 8K
port: "80"
served-model-name:
  - a
  - 'b'
enable-prefix-caching: false
page-size: 16
rehearse: yes
rehearse-stage: 1
rehearse-acceptance: [0.5, 0.25]
mem-fraction-static: 0.9
speculative-config: {"method": "dspark", "model": "d", "num_speculative_tokens": 3}
