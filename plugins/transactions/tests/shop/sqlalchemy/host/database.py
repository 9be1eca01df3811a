import os

from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

engine = create_engine(os.environ["SHOP_URL"])
sessions = sessionmaker(engine)
