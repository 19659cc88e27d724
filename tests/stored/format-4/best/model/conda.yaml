name: mlflow-env
channels: [conda-forge]
dependencies:
- python=3.14.8
- pip
- pip: [mlflow==3.19.0, numpy==2.5.5, pandas==3.1.2, pyarrow==26.0.1, pydantic==2.14.4, 
      safetensors==0.8.0, threadpoolctl==3.8.0, torch==2.16.0]
