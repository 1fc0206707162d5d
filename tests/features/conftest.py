from tests.io.conftest import write as write
