from django.db import models


class Reservation(models.Model):
    item = models.TextField()
    owner = models.TextField()

    class Meta:
        db_table = "reservations"
