# The conda-forge route. Afterwards: conda activate fairseq-coherence && pip install --no-deps .
name: fairseq-coherence
channels:
  - conda-forge
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - pytorch>=2.6
  - pip
  - pip:
      - defusedxml
      - filelock
      - ijson>=3.1
      - jinja2>=3.1
      - lxml
      - markdown-it-py>=3
      - peft>=0.21.2
      - pooch>=1.8
      - py3langid>=0.4
      - python-calamine>=0.3
      - pyyaml
      - rapidfuzz>=3
      - regex
      - sacrebleu>=2
      - sacremoses
      - safetensors>=0.8
      - sentencepiece
      - sentencex>=1.0.30
      - simplemma>=1
      - tabulate
      - tqdm
      - transformers>=5.20
      - xopen>=2.0.1
