# Every setting, at its default. Copy what you need to ~/.config/phi-monitor/config.yaml, or name
# a file with --config. Flags beat PHI_MONITOR_* variables, which beat the file.

# Measuring

method: mip            # mip, or nct for the estimator as it was published
window: null           # tokens, 2 to 1024; null is a decoder's last 64, an encoder's first 320
device: auto           # auto, cpu, cuda or cuda:N
threads: 1             # the consumer's CPU threads; it usually shares a machine with the model
max_latency: 0.5       # seconds behind at which the consumer jumps to the newest frame

smoothing:
  kind: ema            # ema, or nct to blend with the mean of the last four raw values
  alpha: 0.5           # the weight of the newest value

levels:                # thresholds on smoothed Φ
  moderate: 0.3
  full: 0.5
  meta_aware: 0.7
  margin: 0.02         # a transition needs smoothed Φ this far past the threshold,
  hold: 3              # for this many cycles,
  noise: 4.0           # and this many deviations of its own noise from its mean; 0 asks for none

# Capturing

name: null             # the run's name; null takes it from the program
tokenizer: null        # a Hugging Face name or folder, for token text
sequence: 0            # the first watched sequence of the batch
samples: 1             # how many sequences to watch; several give a mean and a spread
layers: null           # layer indices, such as [0, 5, -1]; null is all
every: 1               # take one cycle in this many
budget: null           # the share of the host's time that capture may take; null: 3%, or 10% in generation
lossless: false        # make the model wait for the monitor; overrides the budget
ranks: [0]             # the ranks that publish, or all

# Moving

endpoint: null         # such as tcp://127.0.0.1:5555; null is a private local socket
runtime_dir: null      # where local runs are found; null is your runtime folder
insecure: false        # allow TCP beyond loopback without keys

curve:                 # files from `phi-monitor keygen`
  secret_key: null     # this side's secret key
  server_key: null     # for a monitor: the producer's public key
  clients: null        # for a producer: the folder of public keys that may connect

mqtt:
  url: null            # mqtt://host:1883, or mqtts://host:8883 for TLS
  username: null
  password: null       # better given as PHI_MONITOR_MQTT_PASSWORD
  ca_file: null        # the authority to trust for TLS; null is the system's
  rate: 5.0            # the most readings a second for each stream
  tokens: false        # let token text leave for the broker

# Reacting

alert:
  command: null        # runs on each transition, with it as JSON on its stdin
  event_command: null  # runs on each warning and error, likewise
  timeout: 10.0        # seconds before the command is killed
  per_minute: 12.0     # the most runs a minute, of each command

tensorboard: null      # a log folder to write Φ to

# Showing

theme: dark            # dark or light
ascii: false           # draw with ASCII characters only
