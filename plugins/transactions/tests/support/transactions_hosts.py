"""Django and SQLAlchemy behind one face, so that one suite holds both to the same promises."""

import sqlite3
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import django
import sqlalchemy
from django.conf import UserSettingsHolder, global_settings, settings
from django.db import connections, models, transaction
from sqlalchemy import orm

from intentrouter import Router, current_context
from intentrouter_transactions import DjangoTransactions, SQLAlchemyTransactions

PATIENCE = 30
NO_SYNC = "PRAGMA synchronous = OFF"

# A row whose parent is missing passes every statement, and fails at the commit.
TABLE = """CREATE TABLE IF NOT EXISTS facts (
    name TEXT PRIMARY KEY, parent TEXT REFERENCES facts DEFERRABLE INITIALLY DEFERRED
)"""


class Database:
    """An SQLite file or a PostgreSQL server, seen through a connection of its own."""

    def __init__(self, *, path=None, port=None):
        self.is_postgres = port is not None
        if self.is_postgres:
            import psycopg

            address = f"postgresql://tester@127.0.0.1:{port}/postgres"
            self.url = address.replace("://", "+psycopg://")
            self.django = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
            self.django |= {"USER": "tester", "HOST": "127.0.0.1", "PORT": port}
            self.connection = psycopg.connect(address, autocommit=True)
        else:
            self.url = f"sqlite:///{path}?timeout={PATIENCE}"
            self.django = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)}
            self.django["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": PATIENCE}
            self.django["OPTIONS"]["init_command"] = NO_SYNC
            self.connection = sqlite3.connect(
                path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
            )
            self.sql(NO_SYNC)
        self.sql(TABLE)
        self.sql("DELETE FROM facts")

    def sql(self, statement):
        cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


class Host:
    def __init__(self, database):
        self.database = database
        self.stack = ExitStack()

    def rows(self):
        """What has been committed."""
        return sorted(name for (name,) in self.database.sql("SELECT name FROM facts"))

    def router(self, *agents, plugins=(), intents="*", exclude=(), **arguments):
        plugins = [self.plugin(intents, exclude=exclude), *plugins]
        router = Router(agents, plugins=plugins, **arguments)
        self.stack.callback(router.close, timeout=PATIENCE)
        return router


@cache
def django_model():
    django.setup()

    class Fact(models.Model):
        name = models.TextField(primary_key=True)
        parent = models.TextField(null=True)

        class Meta:
            app_label, db_table = "transactions_tests", "facts"

    return Fact


class DjangoHost(Host):
    Error = django.db.DatabaseError
    plugin = DjangoTransactions

    def __init__(self, database):
        """Other tests in this process configure Django too, so all is put back afterwards."""
        super().__init__(database)
        own = UserSettingsHolder(global_settings)
        own.LOGGING_CONFIG, own.DATABASES = None, {"default": dict(database.django)}
        self.stack.enter_context(mock.patch.object(settings, "_wrapped", own))
        fresh = vars(type(connections)())
        self.stack.enter_context(mock.patch.dict(vars(connections), fresh, clear=True))
        self.stack.callback(connections.close_all)
        self.Fact = django_model()

    def write(self, name, parent=None):
        return self.Fact.objects.create(name=name, parent=parent)

    def write_raw(self, name):
        with connections["default"].cursor() as cursor:
            cursor.execute("INSERT INTO facts (name) VALUES (%s)", [name])

    def read(self):
        return sorted(self.Fact.objects.values_list("name", flat=True))

    def savepoint(self):
        return transaction.atomic()

    def mark_for_rollback(self):
        transaction.set_rollback(True)

    @contextmanager
    def transaction(self):
        """The host's own. Gives the options for requests, and a way to write."""
        with transaction.atomic():
            yield {}, self.write


class Base(orm.DeclarativeBase):
    pass


class Fact(Base):
    __tablename__ = "facts"
    name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    parent: orm.Mapped[str | None]


class SQLAlchemyHost(Host):
    Error = sqlalchemy.exc.DatabaseError

    def __init__(self, database):
        super().__init__(database)
        self.engine = sqlalchemy.create_engine(database.url)
        self.stack.callback(self.engine.dispose)
        self.sessionmaker = orm.sessionmaker(self.engine)
        if not database.is_postgres:
            sqlalchemy.event.listen(self.engine, "connect", prepare_sqlite)

    def plugin(self, *intents, **options):
        return SQLAlchemyTransactions(self.sessionmaker, *intents, **options)

    @property
    def session(self):
        return current_context().service(orm.Session)

    def write(self, name, parent=None):
        self.session.execute(sqlalchemy.select(1))  # a read first, as most handlers do
        self.session.add(fact := Fact(name=name, parent=parent))
        self.session.flush()
        self.session.expunge(fact)  # so that a second of that name reaches the database
        return fact

    def write_raw(self, name):
        self.session.execute(sqlalchemy.insert(Fact).values(name=name))

    def read(self):
        return sorted(self.session.scalars(sqlalchemy.select(Fact.name)))

    def savepoint(self):
        return self.session.begin_nested()

    def mark_for_rollback(self):
        self.session.rollback()

    @contextmanager
    def transaction(self):
        with self.sessionmaker.begin() as session:
            session.execute(sqlalchemy.select(1))
            yield {"services": {orm.Session: session}}, lambda name: session.add(Fact(name=name))


def prepare_sqlite(connection, _):
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(NO_SYNC)
