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
      - charset-normalizer>=3
      - defusedxml
      - jinja2>=3
      - rapidfuzz>=3
      - regex
      - sacrebleu>=2
      - sacremoses
      - sentencepiece
      - simplemma>=1
      - tabulate
      - tqdm
