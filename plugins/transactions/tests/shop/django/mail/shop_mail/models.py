from django.db import models


class Mail(models.Model):
    body = models.TextField()
    owner = models.TextField()

    class Meta:
        db_table = "mails"
